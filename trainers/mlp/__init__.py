"""A multilayer perceptron with learned embeddings of every column."""
