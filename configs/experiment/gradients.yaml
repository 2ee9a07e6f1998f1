# @package _global_
# Whether gradients vanish or explode; the NTK and the Jacobian at finite width.
experiment:
  _target_: nngp_experiments.gradients.Gradients
  theory_weight_var: null # give the theory another value, to see its claims fail
  limit_error: 0.01 # relative, of a limit that has no formula and is sampled

presets:
  points: 4
widths: [64, 128, 256, 512, 1024, 2048]
draws: 5000
