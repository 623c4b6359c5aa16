"""Human studies with a trained model as adviser: the server, its log, and the analysis."""
