# Evenly spaced points on a circle.
_target_: nngp_torch.lab.data.sources.circle
points: ${oc.select:presets.points,8} # some experiments have a default of their own
dimension_ratio: null
