"""Makes path k of several series one scenario, without changing what is forecast for any one of them."""
