"""Edits of bytes that know nothing of the format."""


def mutated(content, random, tokens, n_edits):
    """`tokens` are pieces that mean something to the reader."""
    content = bytearray(content)
    for _ in range(n_edits):
        at, other = random.randint(0, len(content)), random.randint(0, len(content))
        size = random.choice([1, 1, 1, 2, 4, 8, 30])
        match random.randrange(12):
            case 0 | 1 if at < len(content):
                content[at] ^= 1 << random.randrange(8)
            case 2:
                content[at : at + size] = random.randbytes(size)
            case 3 | 4:
                del content[at : at + size]
            case 5:
                del content[at:]
            case 6:
                content[at:at] = content[other : other + size] * random.choice([1, 2, 20, 300])
            case 7 | 8:
                token = random.choice(tokens)
                content[at : at + len(token)] = token
            case _:
                content[at:at] = random.choice(tokens)
    return bytes(content)
