"""Evidence from updates that were trained with DP-SGD. Only this and the trainer load torch."""
