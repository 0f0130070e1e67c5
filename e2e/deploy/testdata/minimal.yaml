image: evtoutbox:test
secrets:
  store: {name: shop-database, key: uri}
  transport: {name: shop-broker, key: url}
