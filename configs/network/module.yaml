# Your own nn.Module.
_target_: nngp_torch.FromModule
build: ??? # as in my_file.py:build, a function of the width
layers: ??? # names of submodules, as in [act1,act2]
neuron_axis: null # the axis that grows with the width; or its number
flat_inputs: true # false keeps the shape of images
