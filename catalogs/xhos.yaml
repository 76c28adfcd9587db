version: 2
metadata:
  description: Convergence maps for xhos. Call an entry with its settings, then read it.
user_parameters: {}
data: {}
aliases:
  lognormal_patches: lognormal_patches
  lognormal_fiducial: lognormal_fiducial
  lognormal_fiducial_baryons: lognormal_fiducial_baryons
  suite: suite
entries:
  lognormal_patches:
    reader: xhos.sources.catalog:LognormalPatches
    output_instance: xarray:DataArray
    user_parameters: {}
    kwargs: {}
    metadata:
      description: Simulated tomographic patches over a Sobol design in Om, s8 and w0.
  lognormal_fiducial:
    reader: xhos.sources.catalog:LognormalPatches
    output_instance: xarray:DataArray
    user_parameters: {}
    kwargs: {fiducial: true, realisations: 200}
    metadata:
      description: Simulated patches at the fiducial cosmology.
  lognormal_fiducial_baryons:
    reader: xhos.sources.catalog:LognormalPatches
    output_instance: xarray:DataArray
    user_parameters: {}
    kwargs: {fiducial: true, realisations: 200, baryons: true}
    metadata:
      description: The same fiducial fields, with baryons.
  suite:
    reader: xhos.sources.catalog:Suite
    output_instance: xarray:DataArray
    user_parameters: {}
    kwargs: {}
    metadata:
      description: Your own map files, matched to a parameter table by a key.
