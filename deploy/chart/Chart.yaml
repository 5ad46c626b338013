apiVersion: v2
name: tenon
description: A distributed join engine
version: 0.1.0
appVersion: "0.1.0"
