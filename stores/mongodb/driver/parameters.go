package driver

import "strings"

// parameters are the options of a URL. The client ignores any other, and so a misspelled one.
// It ignores the last two as well, which many URLs still have.
var parameters = strings.Fields(`
	appName authMechanism authMechanismProperties authSource compressors connect connectTimeoutMS directConnection
	heartbeatFrequencyMS heartbeatIntervalMS journal loadBalanced localThresholdMS maxConnecting maxIdleTimeMS maxPoolSize
	maxStaleness maxStalenessSeconds minPoolSize readConcernLevel readPreference readPreferenceTags replicaSet retryReads
	retryWrites serverMonitoringMode serverSelectionTimeoutMS socketTimeoutMS srvMaxHosts srvServiceName ssl sslInsecure timeoutMS
	tls tlsCAFile tlsCertificateFile tlsCertificateKeyFile tlsCertificateKeyFilePassword tlsInsecure tlsPrivateKeyFile
	zlibCompressionLevel zstdCompressionLevel wTimeout wTimeoutMS`)
