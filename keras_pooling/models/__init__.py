"""Classifiers and encoder-decoders in which one argument swaps the resampling."""

from keras_pooling.models.classifiers import cifar10_cnn, vgg16
from keras_pooling.models.encoder_decoders import fcn, segnet, unet
from keras_pooling.models.methods import DOWNSAMPLE, UPSAMPLE

__all__ = ["DOWNSAMPLE", "UPSAMPLE", "cifar10_cnn", "fcn", "segnet", "unet", "vgg16"]
