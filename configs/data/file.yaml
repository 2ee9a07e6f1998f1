# Your own CSV, TSV, .npy, .npz or .pt file.
_target_: nngp_torch.lab.data.sources.file
path: ???
points: null # all rows; a number takes the first ones, a list those rows
preprocess: []
dimension_ratio: null
columns: null
labels: null
predict: null # a second file, of new rows, for experiment=regression
key: null # the array of inputs in an .npz or .pt
# For text tables. Null leaves the question to the file.
header: null
index: null # true, false, or a number of leading columns
separator: null
decimal: null
comments: null # whether rows that start with "# " are skipped
skip_rows: 0
encoding: utf-8-sig
