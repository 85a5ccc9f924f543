"""A convolution in the Hartley domain, with a channel matrix for each frequency."""
