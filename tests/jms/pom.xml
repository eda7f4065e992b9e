<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds nothing. It only names the client for `mvn dependency:copy-dependencies`. -->
<project xmlns="http://maven.apache.org/POM/4.0.0"
         xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <groupId>lanemq</groupId>
  <artifactId>lanemq-jms-tests</artifactId>
  <version>1.0</version>
  <packaging>pom</packaging>

  <dependencies>
    <!-- 1.x is the line for javax.jms, which Debian's Spring 4.3 needs. -->
    <dependency>
      <groupId>org.apache.qpid</groupId>
      <artifactId>qpid-jms-client</artifactId>
      <version>1.16.0</version>
    </dependency>
  </dependencies>
</project>
