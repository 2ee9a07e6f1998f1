network:
  _target_: nngp_torch.MLP
  depth: 2
  activation: relu
  ratios: 1.0
  weight_var: 1.0
  bias_var: 0.0
  weights: gaussian
  fixed_widths: null
data:
  _target_: nngp_torch.lab.data.sources.pair
  correlation: 0.5
  dimension: 2
  dimension_ratio: null
widths:
- 8
- 16
draws: 100
seed: 0
method: auto
device: auto
dtype: auto
observables: []
shards: 1
strict: false
plots: false
out: format-2
experiment:
  _target_: nngp_experiments.convergence.Convergence
  tested_inputs: 8
  theory_weight_var: null
  theory_bias_var: null
  limit_error: null
