"""Stem and leaf instance segmentation: graph networks (`auto`) and DFSP (`published`)."""
