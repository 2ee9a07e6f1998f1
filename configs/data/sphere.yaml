# Random points on a sphere.
_target_: nngp_torch.lab.data.sources.sphere
points: ${oc.select:presets.points,8} # some experiments have a default of their own
dimension: 64
seed: 0
dimension_ratio: null
