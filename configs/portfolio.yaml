# The settings that a search tries first, before TPE takes over.
#
# Tags describe the data: all, binary, multiclass, regression, classes, many_classes (more than 4),
# nonnegative, small (under 10,000 rows), large (over 150,000), wide (over 300 columns), and the metric.

# For a first model within seconds.
quick:
  gbdt: {trees: 60, learning_rate: 0.25, leaves: 24, l2: 2.0, max_columns: 96, vector_leaves: true, patience: 8}
  forest: {trees: 10, min_leaf_rows: 5}
  linear: {iterations: 8}
  mlp: {width: 64, layers: 2, epochs: 3.0}

# Under every trial of a trainer, by tag.
shared:
  gbdt:
    all: {l2: 1.0, sampling: uniform}
    wide: {max_columns: 256}
    many_classes: {vector_leaves: true}
    mae: {loss: absolute}
  linear:
    mae: {loss: absolute}
  mlp:
    mae: {loss: absolute}
  forest:
    regression: {column_share: 0.4, min_leaf_rows: 2}

# `only` limits an entry to a tag, and `when` changes it by tag.
trials:
  - trainer: gbdt
    settings: {learning_rate: 0.04, leaves: 40, row_share: 0.8, column_share: 0.7, node_share: 0.6, min_leaf_rows: 20, category_rows: 50}
    when:
      regression: {leaves: 63, min_leaf_rows: 8}
      small: {leaves: 16, learning_rate: 0.03, min_leaf_rows: 8}
      large: {leaves: 160, sampling: gradient, row_share: 0.5, min_leaf_rows: 40}
  - trainer: linear
    settings: {l2: 0.3, squash: true}
  - trainer: mlp
    settings: {epochs: 40.0}
  - trainer: forest
    settings: {trees: 120, extra: true}
  - trainer: gbdt
    settings: {learning_rate: 0.04, leaves: 63, random_cuts: true, row_share: 0.9, column_share: 0.7, min_leaf_rows: 5, derived: true}
    when:
      small: {leaves: 24}
      large: {leaves: 255, sampling: gradient, row_share: 0.5, min_leaf_rows: 20}
  - trainer: gbdt
    only: nonnegative
    settings: {loss: tweedie, learning_rate: 0.03, leaves: 48, row_share: 0.8, node_share: 0.4, min_leaf_rows: 8, category_rows: 50}
    when:
      small: {leaves: 10}
  - trainer: gbdt
    settings: {learning_rate: 0.04, leaves: 24, row_share: 0.8, column_share: 0.5, min_leaf_rows: 10, derived: false}
    when:
      small: {leaves: 8}
      large: {leaves: 127, sampling: gradient, row_share: 0.4}
  - trainer: mlp
    settings: {epochs: 120.0, dropout: 0.15, derived: false}
    when:
      nonnegative: {loss: poisson}
  - trainer: linear
    only: nonnegative
    settings: {l2: 0.03, loss: tweedie, squash: true}
  - trainer: forest
    settings: {trees: 120, min_leaf_rows: 3}
  - trainer: gbdt
    settings: {learning_rate: 0.02, leaves: 127, growth: depth, max_depth: 7, row_share: 0.7, node_share: 0.3, min_leaf_rows: 3, l2: 5.0}
  - trainer: mlp
    settings: {epochs: 20.0, width: 128, layers: 2, dropout: 0.25}
