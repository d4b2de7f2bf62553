"""How good a ranking by effect is, judged on evidence."""
