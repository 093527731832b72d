_target_: orthogen.experiment.loggers.CsvLogger
