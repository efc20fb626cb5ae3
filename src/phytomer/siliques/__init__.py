"""Silique instance segmentation: skeleton networks (`auto`) and DGCNN (`published`)."""
