# lmtp's side of compare_lmtp.py. Arguments: a wide CSV, the kind of outcome, the steps, and a seed.
suppressMessages({
  library(lmtp)
  library(SuperLearner)
  library(earth)
})
arguments <- commandArgs(trailingOnly = TRUE)
wide <- read.csv(arguments[1])
kind <- arguments[2]
steps <- seq_len(as.integer(arguments[3])) - 1
set.seed(as.integer(arguments[4]))

survival <- kind == "survival"
learners <- c("SL.glm", "SL.earth")
under <- function(shift) {
  lmtp_tmle(
    wide,
    trt = paste0("A_", steps),
    outcome = if (survival) paste0("Y_", steps) else "Y",
    baseline = c("age", "sex"),
    time_vary = lapply(steps, function(t) grep(paste0("^before_.*_", t, "$"), names(wide), value = TRUE)),
    cens = if (survival) paste0("seen_", steps),
    shift = shift,
    mtp = FALSE,
    outcome_type = kind,
    learners_outcome = learners,
    learners_trt = learners,
    folds = 5,
    control = lmtp_control(.learners_outcome_folds = 5, .learners_trt_folds = 5)
  )
}

started <- proc.time()
effect <- suppressWarnings(lmtp_contrast(under(static_binary_on), ref = under(static_binary_off)))$estimates
seconds <- sum((proc.time() - started)[1:2])
# With survival lmtp gives the chance of no event.
cat(if (survival) -effect$estimate else effect$estimate, effect$std.error, seconds, "\n")
