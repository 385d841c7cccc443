"""The stored model, and predicting and evaluating with it."""
