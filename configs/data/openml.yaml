# MNIST, Fashion-MNIST or CIFAR-10, fetched once.
_target_: nngp_torch.lab.data.sources.openml
name: mnist
cache_dir: null
points: 8
preprocess: [divide_by_255]
dimension_ratio: null
