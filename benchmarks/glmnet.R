# Fits the problem in the file that peers.py wrote, once for each tolerance on standard input.
# An answer is one line: the seconds, then each class's intercept and coefficients.
suppressMessages(library(glmnet))
options(warn = -1)

source <- file(commandArgs(TRUE)[1], "rb")
take <- function(count) readBin(source, "double", count)
n <- take(1); d <- take(1); is_sparse <- take(1); C <- take(1); l1_ratio <- take(1)
labels <- take(n)
if (is_sparse) {
  starts <- take(d + 1)
  rows <- take(starts[d + 1])
  x <- sparseMatrix(i = rows, p = starts, x = take(length(rows)), dims = c(n, d), index1 = FALSE)
} else {
  x <- matrix(take(n * d), n, d)
}
close(source)
y <- diag(max(labels) + 1)[labels + 1, ]
family <- if (ncol(y) == 2) "binomial" else "multinomial"
# Its softmax can diverge unless it comes down a short path of penalties.
lambda <- (if (ncol(y) == 2) 1 else 5^(4:0)) / (C * n)

fit <- function(x, y, tol) {
  glmnet(x, y, family, alpha = l1_ratio, lambda = lambda, standardize = FALSE, thresh = tol,
         maxit = 1e9)
}
invisible(glmnet(x[, 1:2], y, family, lambda = 1e9))  # R loads functions on their first call
cat("ready\n")

requests <- file("stdin", "r")
while (length(tol <- readLines(requests, 1))) {
  started <- Sys.time()
  model <- fit(x, y, as.numeric(tol))
  seconds <- as.numeric(Sys.time() - started, units = "secs")
  # Not coef(), which fails on a fit that gave up.
  betas <- if (family == "binomial") list(model$beta) else model$beta
  last <- ncol(betas[[1]])
  weights <- rbind(matrix(model$a0, ncol = last)[, last], sapply(betas, function(b) b[, last]))
  cat(sprintf("%.17g", c(seconds, weights)), "\n")
}
