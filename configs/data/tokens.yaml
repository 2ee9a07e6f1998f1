# Random sequences of tokens, for a network that starts with Embedding.
_target_: nngp_torch.lab.data.sources.tokens
points: ${oc.select:presets.points,8} # some experiments have a default of their own
length: 8
vocabulary: 16
seed: 0
