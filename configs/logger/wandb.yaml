_target_: orthogen.experiment.loggers.WandbLogger
project: orthogen
entity: null
mode: null  # online unless WANDB_MODE says otherwise; or offline
