"""URLs and file systems. The only server is one that these tests start on loopback."""

import gzip
import uuid

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer
from pyarrow import fs
from scans import columns_of

from fastdisc.io import scan_csv, scan_parquet

KEY, SECRET, REGION = "dummy-key", "dummy-secret", "us-east-1"
EXPECTED = {"a": [1, 2], "town": ["Ely", "Rye"]}


@pytest.fixture(scope="module")
def endpoint():
    """With the endpoint, region and keys all given, no client looks for another host."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        yield f"127.0.0.1:{server.get_host_and_port()[1]}"
        server.stop()


def fill(filesystem, folder):
    for number, (a, town) in enumerate(zip(*EXPECTED.values(), strict=True)):
        filesystem.create_dir(part := f"{folder}/part={number}")
        table = pa.table({"a": [a], "town": [town]})
        pq.write_table(table, f"{part}/t.parquet", filesystem=filesystem)
        with filesystem.open_output_stream(f"{part}/t.csv.gz", None) as file:
            file.write(gzip.compress(f"a,town\n{a},{town}\n".encode()))


def test_s3_by_url_and_by_file_system(endpoint):
    s3 = fs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region=REGION,
        endpoint_override=endpoint,
        scheme="http",
        allow_bucket_creation=True,
    )
    fill(s3, "bucket/d")
    url = (
        f"s3://{KEY}:{SECRET}@bucket/{{}}?region={REGION}&scheme=http&endpoint_override={endpoint}"
    )
    for scan, suffix in (scan_csv, "csv.gz"), (scan_parquet, "parquet"):
        assert columns_of(scan("bucket/d", filesystem=s3)) == EXPECTED
        assert columns_of(scan(url.format(f"d/*/t.{suffix}"))) == EXPECTED
    last = scan_parquet("s3://bucket/d/", filesystem=s3, filter=[("part", "=", 1)])
    assert columns_of(last) == {"a": [2], "town": ["Rye"]}

    with pytest.raises(FileNotFoundError, match="'s3://bucket/absent'"):
        scan_csv(url.format("absent"))
    with pytest.raises(ValueError, match=r"^In s3://bucket/d/part=0/t\.parquet: There is no col"):
        scan_parquet(url.format("d"), target="y")
    pq.write_table(pa.table(EXPECTED), "bucket/d/part=1/t.parquet", filesystem=s3)
    with pytest.raises(ValueError, match="has changed"):
        list(last)


@pytest.mark.parametrize("scan", [scan_csv, scan_parquet])
def test_fsspec_by_url_and_by_file_system(scan):
    memory, folder = fsspec.filesystem("memory"), f"/{uuid.uuid4()}"
    fill(fs.PyFileSystem(fs.FSSpecHandler(memory)), folder)
    assert columns_of(scan(f"memory://{folder}")) == EXPECTED
    assert columns_of(scan(f"{folder}/part=?", filesystem=memory)) == EXPECTED
    memory.rm(folder, recursive=True)


@pytest.mark.parametrize("scan", [scan_csv, scan_parquet])
def test_a_file_url_and_a_subtree(scan, tmp_path):
    fill(fs.LocalFileSystem(), f"{tmp_path}/d")
    assert columns_of(scan(tmp_path.as_uri())) == EXPECTED
    subtree = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    assert columns_of(scan("d", filesystem=subtree)) == EXPECTED
