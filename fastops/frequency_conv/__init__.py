"""A convolution in the Hartley domain, with one channel matrix or one for each frequency."""
