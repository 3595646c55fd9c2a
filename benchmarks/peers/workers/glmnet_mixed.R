# One Gaussian, logistic or multinomial path per node, as mgm fits them. The calling convention is in external.py.
suppressMessages(library(glmnet))

arguments <- commandArgs(trailingOnly = TRUE)
n <- as.integer(arguments[2])
p <- as.integer(arguments[3])
cores <- as.integer(arguments[4])
is_factor <- strsplit(arguments[5], "")[[1]] == "c"
alphas <- as.numeric(arguments[-(1:5)])
x <- matrix(readBin(file.path(arguments[1], "x"), "double", n * p), n, p)

columns <- lapply(1:p, function(j) if (is_factor[j]) model.matrix(~ factor(x[, j]))[, -1, drop = FALSE] else scale(x[, j]))
owner <- rep(1:p, sapply(columns, ncol))
design <- do.call(cbind, columns)

fit_node <- function(j) {
  # glmnet refuses a level that is seen once.
  rows <- if (is_factor[j]) ave(x[, j], x[, j], FUN = length) > 1 else TRUE
  y <- if (is_factor[j]) factor(x[rows, j]) else design[, owner == j]
  family <- if (!is_factor[j]) "gaussian" else if (nlevels(y) == 2) "binomial" else "multinomial"
  shares <- if (is_factor[j]) table(y) / n
  spread <- switch(family, gaussian = 1, binomial = sqrt(prod(shares)), multinomial = sqrt(1 - sum(shares^2)))
  fit <- suppressWarnings(glmnet(design[rows, owner != j], y, family, lambda = if (length(alphas)) alphas * spread,
                                 type.multinomial = if (length(alphas)) "grouped" else "ungrouped"))
  size <- if (is.list(fit$beta)) Reduce(`+`, lapply(fit$beta, abs)) else abs(fit$beta)
  if (!length(alphas)) {
    misfit <- if (family == "gaussian") n * log(deviance(fit)) else deviance(fit)
    size <- size[, which.min(misfit + fit$df * (log(n) + 2 * 0.25 * log(nrow(size)))), drop = FALSE]
  }
  step <- rep(seq_len(ncol(size)) - 1, diff(size@p))
  rbind(step, rep(j - 1, length(step)), owner[owner != j][size@i + 1] - 1, size@x)[, size@x != 0]
}

# R loads methods on their first call, which is no part of a fit.
invisible(fit_node(which.min(is_factor)))

start <- Sys.time()
found <- unlist(parallel::mclapply(1:p, fit_node, mc.cores = cores), use.names = FALSE)
seconds <- as.numeric(Sys.time() - start, units = "secs")
if (is.character(found)) stop(grep("Error", found, value = TRUE)[1])
writeBin(c(seconds, found), file.path(arguments[1], "result"))
