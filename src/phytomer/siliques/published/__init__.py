"""The silique method of Qiao et al. 2023: DGCNN, Euclidean clustering and RANSAC."""
