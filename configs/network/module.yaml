# Your own nn.Module.
_target_: nngp_torch.FromModule
build: ??? # as in my_file.py:build, a function of the width
layers: null # its blocks and its output; or names of submodules, as in [act1,act2]
match_width: null # keep variance × fan-in as it is at this width
neuron_axis: null # the axis that grows with the width; or its number
flat_inputs: true # false keeps the shape of images
