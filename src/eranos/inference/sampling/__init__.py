"""The posterior without the Gaussian shortcut: by importance sampling, or by NUTS."""
