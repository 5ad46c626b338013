version: v2
lint:
  use: [STANDARD, COMMENTS]
  # The services are called Jobs, Workers and Files.
  except: [SERVICE_SUFFIX]
