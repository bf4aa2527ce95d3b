#!/usr/bin/env Rscript
# Usage: Rscript asymmetry.R SAMPLES GRID
#
# Both files hold numbers, SAMPLES one sample a line. For each sample this prints one line: the CPU
# seconds that deconvolve takes when it is given no error law, then its density on the grid.
args <- commandArgs(trailingOnly = TRUE)
samples <- as.matrix(read.table(args[1]))
grid <- scan(args[2], quiet = TRUE)
invisible(suppressMessages(loadNamespace("deconvolve")))
set.seed(0)
for (i in seq_len(nrow(samples))) {
  time <- system.time(capture.output(pdf <- tryCatch(
    suppressWarnings(deconvolve::deconvolve(unname(samples[i, ]), xx = grid, rescale = TRUE)$pdf),
    error = function(e) NA * grid
  )))
  cat(time[["user.self"]] + time[["sys.self"]], ifelse(is.na(pdf), "nan", pdf), "\n")
}
