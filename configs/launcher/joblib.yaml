# @package _global_
# nngp -m launcher=joblib seed=0,1,2,3
# This machine's cores, or one job on each of its GPUs.
defaults:
  - override /hydra/launcher: joblib

hydra:
  launcher:
    batch_size: 1
