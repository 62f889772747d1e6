"""Keras plumbing over `keras_pooling.ops`: arguments, config, shapes and pairing."""
