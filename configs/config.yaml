defaults:
  - network: mlp
  - data: digits
  - _self_
  - experiment: convergence
  - optional pairing: ${experiment}_${network} # sizes that suit an architecture's cost
  - sweep: null
  - launcher: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

widths: [32, 64, 128, 256, 512, 1024, 2048]
draws: 10000 # networks at each width; auto draws until the claims are resolved
budget: null # for draws=auto, in seconds; by default 300
resolve: null # for draws=auto: words of the claims to resolve, as in [kurtosis]; by default all
seed: 0
method: auto # conditional, weights, or the cheaper of the two at each layer
device: auto # cpu, cuda or cuda:<index>
dtype: auto # float64 draws its normals in float64 too
observables: [] # as in [my_file.py:top_eigenvalue]
shards: 1 # parts that a launcher may run in parallel
strict: false # true: exit with status 3 if any verdict is "fails"
plots: auto # true or false; auto leaves those of a large sweep's runs to nngp-report
out: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}

hydra:
  run:
    dir: ${out}
  sweep:
    dir: ${out}
