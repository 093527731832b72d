# Both nuisances as fitted.
