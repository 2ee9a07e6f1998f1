# scikit-learn's 8×8 handwritten digits.
_target_: nngp_torch.lab.data.sources.digits
points: 8
preprocess: [center, normalize]
dimension_ratio: null
