# Defaults that are not here stand in the dataclasses that orthogen.experiment.schema lists.
defaults:
  - run_schema
  - _self_
  - dataset: synthetic
  - backbone: nf
  - learner: orthogen
  - horizon: tau3
  - corrupt: none
  - logger: csv
  - callbacks: null
  - encoder: tuned
  - trainer: tuned
  - propensity: joint
  - continuation: shared
  - target: weighted
  - recipe/family: tuned
  - optional recipe/by_backbone: ${recipe/family}_${backbone}
  - optional recipe/by_dataset: ${recipe/family}_${dataset}
  - optional recipe/by_pair: ${recipe/family}_${dataset}_${backbone}
  - optional encoder/by_dataset@encoder: ${encoder}_${dataset}
  - recipe: tuned
  - experiment: null
  - without: null
  - override hydra/launcher: parallel
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: outputs/${now:%Y-%m-%d_%H-%M-%S}_${token:}

hydra:
  run:
    dir: ${out}
  sweep:
    dir: ${out}
  output_subdir: null
  job:
    name: orthogen
    chdir: false
  callbacks:
    sweep:
      _target_: orthogen.experiment.main.SweepWatcher
