version: 2
metadata: {description: The maps of our group.}
user_parameters: {}
aliases: {simulations: simulations, observed: observed, mocks: mocks}
data:
  mocks_file:
    datatype: intake.readers.datatypes:HDF5
    kwargs: {url: "{CATALOG_DIR}/mocks.nc"}
    metadata: {}
    user_parameters: {}
entries:
  simulations:
    reader: xhos.sources:Suite
    kwargs:
      maps: "{CATALOG_DIR}/sims/cosmo_{id}.npy"
      table: "{CATALOG_DIR}/sims/table.csv"
      key: id
      pixel_arcmin: 2.0
    output_instance: xarray:DataArray
    metadata: {description: Our N-body suite.}
    user_parameters: {}
  observed:
    reader: xhos.sources:MapFiles
    kwargs: {path: "{CATALOG_DIR}/observed.npy", pixel_arcmin: 2.0}
    output_instance: xarray:DataArray
    metadata: {description: The survey's maps.}
    user_parameters: {}
  mocks:
    reader: intake.readers.readers:XArrayDatasetReader
    kwargs: {data: "{data(mocks_file)}", chunks: {}}
    output_instance: xarray:Dataset
    metadata: {description: Maps that were saved with to_netcdf.}
    user_parameters: {}
