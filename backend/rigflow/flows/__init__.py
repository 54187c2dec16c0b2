"""The mathematics of Riemannian flow matching: paths, ODE solvers and likelihood."""
