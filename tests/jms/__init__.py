"""Qpid JMS and Spring against the binary. Debian has no Qpid JMS, so these are run by hand:

mvn -q -f tests/jms dependency:build-classpath -Dmdep.outputFile="$PWD/target/qpid-jms"
LANEMQ_QPID_JMS=$(cat target/qpid-jms) tests/run tests/jms
"""
