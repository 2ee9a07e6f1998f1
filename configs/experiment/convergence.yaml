# @package _global_
# Do wide networks become a Gaussian process, and how fast?
experiment:
  _target_: nngp_experiments.convergence.Convergence
  tested_inputs: 8 # the first inputs, whose neurons are tested; the kernel uses them all
  theory_weight_var: null # compare with the theory at other variances than the network's
  theory_bias_var: null
  limit_error: null # of a limit that has no formula and is sampled; by default 0.0015, if that is quick
