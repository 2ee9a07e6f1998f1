# @package _global_
# nngp -m launcher=slurm hydra.launcher.partition=gpu hydra.launcher.gpus_per_node=1 seed=0,1,2,3
# A SLURM job array.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    cpus_per_task: 8
    mem_gb: 16
    timeout_min: 240
    max_num_timeout: 10 # a task that runs out of time is queued again, and continues
