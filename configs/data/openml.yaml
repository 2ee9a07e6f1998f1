# MNIST, Fashion-MNIST or CIFAR-10, fetched once.
_target_: nngp_torch.lab.data.sources.openml
name: mnist
cache_dir: null
points: ${oc.select:presets.points,8} # some experiments have a default of their own
preprocess: [divide_by_255]
dimension_ratio: null
