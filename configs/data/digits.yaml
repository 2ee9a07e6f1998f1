# scikit-learn's 8×8 handwritten digits.
_target_: nngp_torch.lab.data.sources.digits
points: ${oc.select:presets.points,8} # some experiments have a default of their own
preprocess: [center, normalize]
dimension_ratio: null
