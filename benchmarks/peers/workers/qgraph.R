# Two graphical lassos with EBIC for each permutation of the rows. The calling convention is in external.py.
suppressMessages(library(qgraph))

arguments <- commandArgs(trailingOnly = TRUE)
sizes <- as.integer(arguments[-1])
n <- sizes[1]
x <- matrix(readBin(file.path(arguments[1], "x"), "double", n * sizes[2]), n)
first <- seq_len(sizes[3])

fit <- function(rows) suppressWarnings(EBICglasso(cor(x[rows, ]), length(rows), verbose = FALSE))
weights <- fit(first)

start <- Sys.time()
for (permutation in seq_len(sizes[4])) {
  rows <- sample.int(n)
  max(abs(fit(rows[first]) - fit(rows[-first])))
}
seconds <- as.numeric(Sys.time() - start, units = "secs")

at <- which(weights != 0, arr.ind = TRUE)
writeBin(c(seconds, rbind(0, t(at) - 1, weights[at])), file.path(arguments[1], "result"))
