# Saves each network after every epoch. The same command with the same out= resumes from there.
checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  every_n_epochs: 1
