"""A Flower app whose server records each round."""
