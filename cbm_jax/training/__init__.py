"""The job of training: a plan, and its members laid over devices, fed, judged and resumed."""
