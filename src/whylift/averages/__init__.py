"""Effects on a whole population, and the balance behind them."""
