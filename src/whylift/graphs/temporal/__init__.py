"""Discovery and effects where rows are not independent: time series and panels."""
