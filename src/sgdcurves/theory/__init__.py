"""Pure functions of arrays: closures, asymptotic constants and the ODE driver."""
